# Under ten minutes on two cores.
target: HuggingFaceTB/SmolLM2-135M-Instruct
drafter: {type: block_diffusion, vocabulary: 4096}
answers: {count: 736, sampling: {max_new_tokens: 128}}
steps: 1000
