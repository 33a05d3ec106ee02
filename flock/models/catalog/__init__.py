"""What is known of models without asking them: prices, sizes and token counts."""
