"""`python lex_corpus.py FOLDER`: fail if a lexer yields an error token, or loses text, on any file under FOLDER."""

import sys
from pathlib import Path

from pygments.lexers import get_lexer_for_filename
from pygments.token import Error


def is_lexed_well(path):
    text = path.read_text(encoding="utf-8")
    tokens = list(get_lexer_for_filename(path.name).get_tokens_unprocessed(text))
    return all(kind not in Error for _, kind, _ in tokens) and "".join(token for *_, token in tokens) == text


if __name__ == "__main__":
    paths = sorted(path for pattern in ("*.mlir", "*.imlir") for path in Path(sys.argv[1]).rglob(pattern))
    failed = [path for path in paths if not is_lexed_well(path)]
    print(*failed, f"lexers: {len(paths) - len(failed)}/{len(paths)}", sep="\n")
    sys.exit(bool(failed) or not paths)
