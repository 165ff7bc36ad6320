"""What finds private values. Each module covers one family, as a Presidio recognizer.

Presidio skips a pattern that times out, and the value leaks. These patterns have no timeout: each
repeats a bounded number of times, or possessively from a boundary, so it takes linear time.

Most texts hold nothing for most patterns, so each search says what it `needs`, and one pass of RE2
picks those to run. A `needs` must match every text in which its search could find something.
"""
