"""Token files."""

import json

from shapedex_proto.common.permissions import create_private_file


def get_token(name):
    return f"the-secret-token-of-{name}"


def write_token_file(path, **entries):
    """Write an entry for each `name=(role, collections)` of `entries`, with the token `get_token(name)`."""
    if not path.exists():
        create_private_file(path)
    lines = []
    for name, (role, collections) in entries.items():
        fields = {"name": name, "token": get_token(name), "role": role, "collections": collections}
        lines += ["[[tokens]]", *(f"{key} = {json.dumps(value)}" for key, value in fields.items() if value is not None)]
    path.write_text("\n".join(lines))
    return path
