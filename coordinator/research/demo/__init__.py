"""`fedcoord demo`: one trial of an experiment through a real broker (`run`), told as it goes (`story`, `picture`)."""
