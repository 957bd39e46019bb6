"""A small Llama learns chats from packs, on one rank or on several. Its tokens are bytes, so nothing is downloaded.

python examples/language_model.py chats.jsonl
torchrun --nproc-per-node 2 examples/language_model.py chats.jsonl

Each line is like {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}.
"""

import argparse
import os
from typing import Any

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import headrace as hr

END_OF_MESSAGE = 256


def tokenize(chat: dict[str, Any]) -> dict[str, Any]:
    """Only what the assistant says is learned."""
    tokens: list[int] = []
    labels: list[int] = []
    for message in chat["messages"]:
        header = list(f"{message['role']}: ".encode())
        content = [*message["content"].encode(), END_OF_MESSAGE]
        tokens += header + content
        labels += [-100] * len(header)
        labels += content if message["role"] == "assistant" else [-100] * len(content)
    return {"input_ids": np.array(tokens, np.int32), "labels": np.array(labels, np.int32), "length": len(tokens)}


def packed(path: str, cache: str, length: int) -> hr.Dataset:
    tokens = hr.read_jsonl(path).map(tokenize)
    for _ in tokens.cache(cache, version=1, check=False).batch(256).to_numpy("length", rank="auto"):
        pass  # Each rank tokenizes its share.
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    stored = tokens.cache(cache, version=1)  # It checks what the ranks have stored.
    return stored.shuffle().pack(length, ["input_ids", "labels"], lengths="length", overflow="split", labels="labels")


def train(packs: hr.Dataset, epochs: int) -> None:
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=END_OF_MESSAGE + 1, **sizes))
    if torch.distributed.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    loader = packs.batch(4).to_torch(("input_ids", "position_ids", "labels"), rank="auto")
    for epoch in range(epochs):
        losses = []
        for input_ids, position_ids, labels in loader:
            # With no attention mask and no cache, the model finds the documents from their positions.
            outputs = model(
                input_ids=input_ids,
                position_ids=position_ids,
                labels=labels,
                use_cache=False,
                num_items_in_batch=(labels != -100).sum().clamp(min=1),
            )
            outputs.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(outputs.loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chats", help="JSON Lines files")
    parser.add_argument("--cache", default="tokenized", help="a folder on a local disk")
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    train(packed(options.chats, options.cache, options.length), options.epochs)
