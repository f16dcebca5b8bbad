"""Does what a page tells its reader to do with a link: open it, and press the button."""

import html
import re
import urllib.parse
import urllib.request
from http.cookiejar import CookieJar

PASSWORD = "correct horse battery"


class Browser:
    def __init__(self) -> None:
        no_proxy = urllib.request.ProxyHandler({})
        self._opener = urllib.request.build_opener(no_proxy, urllib.request.HTTPCookieProcessor(CookieJar()))

    def choose_password(self, link: str) -> None:
        self._submit(link, password=PASSWORD, again=PASSWORD)

    def allow_login(self, link: str) -> None:
        self._submit(link, answer="allow")

    def _submit(self, link: str, **typed: str) -> None:
        with self._opener.open(link) as response:
            url, page = response.url, response.read().decode()
        hidden = re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', page)
        form = {name: html.unescape(value) for name, value in hidden} | typed
        origin = f"http://{urllib.parse.urlsplit(url).netloc}"
        request = urllib.request.Request(url, urllib.parse.urlencode(form).encode(), {"Origin": origin})
        self._opener.open(request).close()
