# DFlash's sizes, for one large card. Give it prompts like your users': the project's own are too alike for this scale.
target: HuggingFaceTB/SmolLM2-1.7B-Instruct
drafter: {type: block_diffusion, slots: 15, layers: 5, inner_size: 8192}
answers: {count: 40000, held_out: 128, batch: 128, sampling: {max_new_tokens: 512}}
loss: {gamma: 10}
steps: 20000
batch: 8
anchors: 128
learning_rate: 6.0e-4
