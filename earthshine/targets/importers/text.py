"""Decoding of model files that are text."""

import codecs


def decode_text(content: bytes) -> str:
    """Return the text with `\\n` line ends. OBJ, MTL and PLY files state no encoding."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n")
