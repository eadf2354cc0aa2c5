# The staged-decoding paper's setup (Spector and Ré, 2023), on public models. A 3.6 GB download.
target: openai-community/gpt2-large
drafters:
  - {type: transformer, model: distilbert/distilgpt2}
  - type: ngram
    table: {sample: distilbert/distilgpt2, order: 3}  # built on first use
auto_copy: false
sampling: {coupling: rejection}
