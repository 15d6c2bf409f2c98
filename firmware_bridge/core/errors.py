"""Errors meant for people: each message names the cause and the fix."""


class Refusal(Exception):
    """The job cannot be done as asked. Commands print the message alone, with no traceback."""


class DataError(Refusal):
    """A file or data set cannot be read. The message names the file."""


class SourceError(Refusal):
    """A live source cannot be opened, or stopped delivering samples."""


class SettingError(Refusal):
    """A setting is unknown or out of range."""


class StoreError(Refusal):
    """A state folder is in use, full, damaged or from a later release."""
