import pytest

from flock import Flock, Guard, GuardError
from flock.agents import TextAgent
from flock.search import Knowledge
from flock.testing import ScriptedModel, tool_call


def passes(docs, text, answer):
    (docs / "terms.md").write_text(text)
    handbook = Knowledge(docs, embedder=False, only="terms.md")
    model = ScriptedModel([tool_call("search_knowledge", query="terms"), answer])
    flock = Flock(model=model, agents=[TextAgent("desk", tools=[handbook])], guards=[Guard(output=handbook.quoted())])
    try:
        return bool(flock.run(input={"message": "?"}))
    except GuardError:
        return False


@pytest.mark.parametrize(
    ("text", "quotation"),
    [
        (
            'See our [returns policy](https://a.example/x_(y) "The (new) one"), please.',
            "see our returns policy, please",
        ),
        ("It is old.[[1]](#note-1) It is _very_ **well** kept.[^2]", "It is old. It is very well kept."),
        ("It is old.[[1]](#note-1) It is kept.", "It is old.[1] It is kept."),
        ("End your subscrip-\ntion at a well-\nknown time.", "end your subscription at a well-known time"),
        ("Write to <https://a.example/help> or call.", "Write to https://a.example/help or call"),
        ("> Fish &amp; chips cost 5\\*2\n> euros — each.", "Fish & chips cost 5*2 euros - each"),
        ("Doses:\n- 5 mg daily, or 0.5 mg hourly", "5 mg daily, ... 0.5 mg"),
        ("Dogs are banned. So are rats. Cats are allowed.", "Dogs are banned. ... Cats are allowed."),
        ("The fee is ~~5 euros~~ 9 euros.", "fee is 9 euros"),
        ("退款需要\n五天。", "退款需要五天"),
        ("A refund is not, as a rule, possible.", "refund is not ... possible"),
        ("No dogs. A refund is, as a rule, possible.", "A refund is [...] possible"),
        ("Cash is not possible. A card is always possible.", "is ... possible"),
    ],
)
def test_a_quotation_is_compared_with_what_a_person_sees(docs, text, quotation):
    assert passes(docs, text, f"It says “{quotation}”")


@pytest.mark.parametrize(
    ("text", "quotation"),
    [
        ("A refund is not possible.", "is ... possible"),
        ("A refund isn’t ever possible.", "A refund ... possible"),
        ("No refunds are given.", "refunds are given"),
        ("You can’t.", "so you can"),
        ("So you can’t.", "so you can"),
        ("It is non-refundable at any time.", "refundable at any time"),
        ("Das ist nicht möglich.", "ist … möglich"),
        ("Это невозможно сделать.", "возможно сделать"),
        ("商品不可以全额退款。", "可以全额退款"),
        ("It was -5 degrees.", "was 5 degrees"),
        ("It was -5 degrees.", "5 degrees"),
        ("Take 0.5 mg daily.", "5 mg daily"),
        ("Take 0.5 mg daily.", "Take ... 5 mg"),
        ("It costs 1,500 euros.", "500 euros"),
        ('It is not "refundable at all".', "refundable at all"),
        ("See [the terms](https://a.example/free-for-all).", "free for all"),
        ("Refunds are rare.", "Refunds are free"),
        ("Refunds are rare.", "No refunds"),
        ("Dogs are banned. Cats are allowed.", "Dogs are ... allowed"),
        ("The amount due is [500] euros.", "amount due is [900] euros"),
        ("The fee is ~~5 euros~~ 9 euros.", "fee is 5 euros"),
    ],
)
def test_a_quotation_that_says_something_else_is_refused(docs, text, quotation):
    assert not passes(docs, text, f"It says “{quotation}”")


@pytest.mark.parametrize(
    "answer",
    ['Click "Add to my cart".', 'Use the "start a return" button.', "Öffnen Sie „Mein Konto“.", "点击「保存」。"],
)
def test_a_name_is_no_quotation(docs, answer):
    assert passes(docs, "Refunds are rare.", answer)
