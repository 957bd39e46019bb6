"""Takes passwords and signatures out of URLs, before they get into a message."""

import re

# pathlib turns `://` into `:/`, and a path or a message may have such a URL in its middle.
_URL_IN_TEXT = re.compile(r"\b[a-zA-Z][a-zA-Z0-9+]{1,15}:/[^\s\"<>]*[^\s\"'<>.,:;)\]]")
_HTTP = re.compile(r"https?:", re.IGNORECASE)
_USER = re.compile(r"^([\w+]+:/+)[^/?#]*@")
# What follows the colon is no port. A password that was not escaped may hold any character.
_USER_AND_PASSWORD = re.compile(r"^([\w+]+:/+)[^/@:\[]*:(?!\d+(?:[/?#]|$))[^@]*@(?:[^/?#@]*@)*")
# In a bucket, any other `?` belongs to the name or the glob.
_PARAMETERS = re.compile(r"\?[\w.~%-]+=.*", re.DOTALL)


def redacted_url(url: str) -> str:
    """Without a password or a query, either of which may be a secret."""
    url = _USER_AND_PASSWORD.sub(r"\1", url)
    if not _HTTP.match(url):
        return _PARAMETERS.sub("", url)  # A name before the `@` stays: for Azure it is the container.
    without_user = _USER.sub(r"\1", url)  # It may be a token.
    return re.split("[?#]", without_user, maxsplit=1)[0]


def redacted(text: str) -> str:
    if ":/" not in text:
        return text
    return _URL_IN_TEXT.sub(lambda match: redacted_url(match[0]), text)
