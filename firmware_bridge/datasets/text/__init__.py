"""Tables in text files, as people, portals and spreadsheets really save them. Every reader of text goes through here.

Read `cells` (one number or date) and `headings` (a column's name and unit), then `preamble` (where the rows begin),
`table` (the file and its rows), and last `times` (a column of times).
"""
