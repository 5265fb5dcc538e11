"""The tokenizer, vocabularies and ragged arrays of word ids."""
