"""Escapes untrusted text (file names, message fields) for terminals and ROS messages."""


def escape_text(text: str) -> str:
    """Replace each non-printable character with its Python escape sequence.

    This covers terminal control codes, newlines, NUL, and the lone surrogates of a non-UTF-8 file name.
    """
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def escape_lines(text: str) -> str:
    """Apply `escape_text` to each line of `text`, keeping the line breaks."""
    return "\n".join(map(escape_text, text.split("\n")))
