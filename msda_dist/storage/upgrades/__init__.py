"""What earlier releases stored, converted to today's form as it is loaded.

Each module serves one family of formats. No code outside this package knows an old form.
"""
