"""Classifies one-second clips of sounds that lie in a subfolder for each class, as Speech Commands does.

python examples/keywords.py FOLDER [--epochs 3]
"""

import argparse

import torch
from torch import nn

import headrace as hr
import headrace.transforms as T

RATE = 16_000
SUFFIXES = [".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    files = hr.read_folder(options.folder, SUFFIXES).select_columns(["file", "label"]).rename_columns(file="audio")
    train = files.shuffle().transform(
        "audio",
        T.DecodeAudio(RATE, mono=True),
        T.RandomClip(1, pad_if_needed=True),
        # On a GPU, the device does the rest.
        T.MelSpectrogram(RATE, hop_length=160, n_mels=64),
        T.AmplitudeToDB(top_db=80),
        T.SpecAugment(n_time_masks=2, time_mask_param=20, n_freq_masks=2, freq_mask_param=10),
        T.Normalize(mean=-20, std=20),
    )
    loader = train.batch(64).to_torch(device=device)

    convolutions = nn.Conv1d(64, 64, 5, stride=2), nn.ReLU(), nn.Conv1d(64, 64, 5, stride=2), nn.ReLU()
    model = nn.Sequential(*convolutions, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, len(files.classes)))
    optimizer = torch.optim.AdamW(model.to(device).parameters(), 3e-3)
    for epoch in range(options.epochs):
        right = 0
        for batch in loader:
            spectrograms = batch["audio"][..., 0].transpose(1, 2)  # Batch x frequency x time.
            logits = model(spectrograms)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, batch["label"]).backward()
            optimizer.step()
            right += (logits.argmax(1) == batch["label"]).sum()
        print(f"Epoch {epoch}: {int(right) / len(files):.0%} of the training clips are right")


if __name__ == "__main__":
    main()
