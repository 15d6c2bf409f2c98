"""What an operator decides, checked once when it is read.

Start with `settings`, which holds a whole settings file; `encoders` and `distill` are two of its tables. `toml_files`
reads the file and `--set`. `credentials` derives the broker's passwords, and `enrolment_key` is that key's own file.
"""
