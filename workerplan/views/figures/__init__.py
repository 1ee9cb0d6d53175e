"""Figures in one theme. A title states the finding; limits are lines, and uncertainty is a band."""
