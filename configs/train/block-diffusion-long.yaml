# About half an hour on two cores.
target: HuggingFaceTB/SmolLM2-135M-Instruct
drafter: {type: block_diffusion, vocabulary: 6144}
answers: {count: 2016, sampling: {max_new_tokens: 128}}
steps: 4000
learning_rate: 1.0e-3
