# A 3.7 GB download.
target: HuggingFaceTB/SmolLM2-1.7B-Instruct
drafters:
  - {type: transformer, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  - {type: ngram}
