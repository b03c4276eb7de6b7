"""Keep passwords and tokens out of what is shown and stored."""

import re


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
