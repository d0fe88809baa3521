"""What is maximised or solved: one objective for each way in which rows can be related."""
