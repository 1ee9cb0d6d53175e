"""What do the recorded runs show, and does the model describe them?"""
