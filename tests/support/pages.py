"""Reads HTML as a person would."""

from html.parser import HTMLParser

HOSTILE = '</div></textarea><script>window.ran=1</script><img src=x onerror="window.ran=1"> {{ 7*7 }} $a$ \'"'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem != "style":
            self._texts.append(data)

    def count(self, *classes):
        return sum({*classes} <= {*found.get("class", "").split()} for _, found in self.elements)

    @property
    def steps(self):
        return [found["data-step"] for _, found in self.elements if "data-step" in found]

    @property
    def is_inert(self):
        """It runs nothing and fetches nothing."""
        names = [name for _, found in self.elements for name in found]
        active = any(name.startswith("on") or name in ("src", "href") for name in names)
        return not active and not {tag for tag, _ in self.elements} & {"script", "img", "link", "iframe"}


def step(page, address):
    return page.locator(f'[data-step="{address}"]')


def open_step(page, address):
    step(page, address).locator("> summary").click()
    return step(page, address).locator("> .fl-inside")
