"""What noxfile.py, tasks.py and the workflows in .github/ call."""
