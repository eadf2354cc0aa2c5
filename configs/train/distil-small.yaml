# Fits the `small` preset's drafter to its target. About ten minutes on two cores.
target: HuggingFaceTB/SmolLM2-360M-Instruct
drafter: {type: transformer, model: HuggingFaceTB/SmolLM2-135M-Instruct}
answers: {count: 224, sampling: {max_new_tokens: 128}}
loss: {uniform: 1, positional: 0, first_error: 0, chain: 0}
steps: 112
batch: 2
