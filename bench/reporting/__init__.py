"""Tables, figures and the HTML page.

Nothing here imports torch. Text reports must start quickly, so they import neither matplotlib nor
pandas, and import SciPy only for a significance test.
"""
