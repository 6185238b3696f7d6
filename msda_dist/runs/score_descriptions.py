"""The scores that need no target labels, in words."""

MEANINGS = {
    "source_validation": "accuracy on held-out source images",
    "infomax": "InfoMax of the target's predictions",
    "bnm": "the nuclear norm of the target's predictions (BNM)",
    "class_ami": "agreement of the target's predictions with its feature clusters (ClassAMI)",
    "ensv": "agreement with the mean prediction of all candidates (EnsV)",
}
