"""Teaching a teacher a corpus's style and terms, with LoRA."""
