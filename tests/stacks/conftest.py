collect_ignore = ["third_party.py"]  # the nox session `stacks` installs what it needs, and names it
