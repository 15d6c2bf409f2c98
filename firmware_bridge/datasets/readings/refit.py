"""REFIT numbers its appliances' columns, and names them in the read-me file that comes with it."""

import re
from pathlib import Path

_ENTRY = re.compile(r"(?:^|(?<=[\s,]))(\d)\. ?(?=[^\W\d]|\?)")
_UNNAMED = ("", "unknown", "not used")


def appliance_names(path: Path) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the names of a REFIT house's columns, by `column_key`, and a note if none were found."""
    if not (house := re.fullmatch(r"(?i)(?:clean_|raw_)?house_?(\d+)(?:_part\d)?\.csv(?:\.gz)?", path.name)):
        return {}, ()
    readmes = [file for file in sorted(path.parent.iterdir()) if re.search(r"(?i)read.?me.*\.txt$", file.name)]
    for readme in readmes:
        pattern = rf"(?ms)^House {int(house[1])}\s*\n(\s*0\..*?)(?=!NOTES|^House \d|\Z)"
        if listed := re.search(pattern, readme.read_text("latin-1")):
            names: dict[str, str] = {}
            # One edition has a line for each appliance, with its make. The other has several on a line.
            _, *entries = _ENTRY.split(listed[1])
            for number, entry in zip(entries[::2], entries[1::2], strict=True):
                name = re.split(r"[,(\n]", entry)[0].strip(" ?\r\t")
                if number != "0" and name.casefold() not in _UNNAMED:
                    names[f"appliance{number}"] = f"{name} {number}" if name in names.values() else name
            return names, ()
    cause = f"{readmes[0].name} does not list house {house[1]}" if readmes else "REFIT's read-me is not beside it"
    return {}, (f"its appliances keep their numbers for names, because {cause}.",)
