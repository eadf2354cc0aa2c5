"""A drafter in ten lines: guess that what followed the last two tokens before will follow them again."""

from cascade import Cascade, register_drafter


def repeat(tokens: list[int]) -> list[int]:
    for end in range(len(tokens) - 1, 1, -1):
        if tokens[end - 2 : end] == tokens[-2:]:
            return tokens[end : end + 8]
    return []


register_drafter("repeat", repeat)

if __name__ == "__main__":
    llm = Cascade.from_config({"target": "openai-community/gpt2", "drafters": ["repeat"]})
    output = llm.generate("red, green, blue, red, green, blue, red,", max_new_tokens=30)
    print(f"{output.text}\n{output.stats.tokens_per_pass:.1f} tokens a target pass")
