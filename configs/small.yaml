# A 1 GB download.
target: HuggingFaceTB/SmolLM2-360M-Instruct
drafters:
  - {type: transformer, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  - {type: ngram}
