"""Experiments: methods compared on a data set, through the real protocol on one machine.

    Plan -> Study (a data set under that plan) -> a Trial for each row, seed and fold -> TrialResults -> Table

`run` has those steps in a page. Then read:

    plan, plan_files          what a table compares, and how settings files and flags say it
    study, training           what both kinds of study supply, and how any trial trains
    naming                    the study of waveforms and feature tables, with `corpus`, `choices`, `splits`, `features`
    power                     the study of power series
    jobs, cluster, cache, plugin_code   where trials run, and when a finished one may be reused
    statistics, results       intervals, tests and the table
    text, report              the table for the terminal, and as a page
"""
