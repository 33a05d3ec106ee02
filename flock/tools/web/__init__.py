"""Tools that reach the web. `search`, `scrape` and `stock` are ready to use; their classes take options."""

from flock.tools.web.errors import WebError
from flock.tools.web.http import http_tool
from flock.tools.web.scraping import Scrape
from flock.tools.web.searching import Search
from flock.tools.web.stocks import Stock

search = Search()
scrape = Scrape()
stock = Stock()

__all__ = ["Scrape", "Search", "Stock", "WebError", "http_tool", "scrape", "search", "stock"]
