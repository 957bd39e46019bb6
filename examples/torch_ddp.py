"""Data-parallel PyTorch that resumes from its checkpoint, on any number of ranks that divides the global batch.

torchrun --nproc-per-node 2 examples/torch_ddp.py records 3
"""

import os
import sys

import digits
import torch
import torch.distributed as dist

GLOBAL_BATCH = 96
folder, epochs = sys.argv[1], int(sys.argv[2])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

training = digits.read(folder, "train", channels_first=True).shuffle().batch(GLOBAL_BATCH // dist.get_world_size())
training = training.to_torch(("image", "label"), device=device, rank="auto")
test = digits.read(folder, "test", channels_first=True).batch(256)
test = test.to_torch(("image", "label", "valid"), device=device, rank="auto", remainder="mask")

model = torch.nn.parallel.DistributedDataParallel(digits.torch_convnet().to(device))
optimizer = torch.optim.NAdam(model.parameters())
parts = {"model": model, "optimizer": optimizer, "data": training}
if os.path.exists("checkpoint.pt"):
    for name, state in torch.load("checkpoint.pt", map_location=device).items():
        parts[name].load_state_dict(state)

for epoch in range(training.state_dict()["epoch"], epochs):
    training.set_epoch(epoch)
    step = None
    for step, (x, y) in enumerate(training, 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        ends_epoch = training.state_dict()["delivered"] == len(training.dataset)
        if dist.get_rank() == 0 and (step % 100 == 0 or ends_epoch):
            torch.save({name: part.state_dict() for name, part in parts.items()}, "checkpoint.tmp")
            os.replace("checkpoint.tmp", "checkpoint.pt")
    if step is None:  # The checkpoint was saved at the end of this epoch.
        continue
    with torch.no_grad():
        correct = sum(((model.module(x).argmax(1) == y) & valid).sum() for x, y, valid in test)
    dist.all_reduce(correct)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: test accuracy {correct.item() / len(test.dataset):.2%}")
dist.barrier()
dist.destroy_process_group()
