"""What transformers, accelerate and Lightning ask of either allocator.

test/python/run --quick leaves this folder out.
"""

import accelerate
import pytest
import torch
import transformers
from lightning import pytorch as lightning
from lightning.pytorch.utilities import memory
from tensors import GIB, empty


@pytest.fixture
def gpt():
    config = transformers.GPT2Config(
        vocab_size=512, n_layer=2, n_head=2, n_embd=64, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize("device_map", ["cuda", "auto"])
def test_from_pretrained_with_a_device_map(gpt, tmp_path, device_map):
    gpt.save_pretrained(tmp_path)
    loaded = type(gpt).from_pretrained(
        tmp_path, device_map=device_map, use_kernels=False
    )
    for ours, saved in zip(loaded.parameters(), gpt.parameters(), strict=True):
        assert ours.is_cuda and torch.equal(ours.cpu(), saved)


def test_the_trainer_reports_its_memory(gpt, tmp_path):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        tmp_path,
        max_steps=2,
        skip_memory_metrics=False,
        save_strategy="no",
        report_to=[],
    )
    arguments._n_gpu = 1  # DataParallel would need NCCL.
    words = torch.arange(16)
    data = [{"input_ids": words, "labels": words}] * 16
    metrics = Trainer(gpt, arguments, train_dataset=data).train().metrics
    weights = sum(parameter.nbytes for parameter in gpt.parameters())
    assert metrics["train_mem_gpu_alloc_delta"] >= 2 * weights  # Adam's two moments.


def test_accelerate_finds_a_batch_that_fits():
    kept = empty(3 * GIB)

    @accelerate.find_executable_batch_size(starting_batch_size=32)
    def step(batch_size):
        return empty(batch_size * GIB).numel()

    assert 2 * GIB <= step() <= 8 * GIB - kept.numel()


def test_lightning_recognises_exhaustion():
    with pytest.raises(RuntimeError) as raised:
        empty(9 * GIB)
    assert memory.is_oom_error(raised.value)


def test_lightning_logs_device_statistics(tmp_path):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(256, 256)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    logged = {}

    class Logger(lightning.loggers.CSVLogger):
        def log_metrics(self, metrics, step=None):
            logged.update(metrics)

    lightning.Trainer(
        accelerator="gpu",
        devices=1,
        max_steps=2,
        log_every_n_steps=1,
        logger=Logger(tmp_path),
        callbacks=[lightning.callbacks.DeviceStatsMonitor()],
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 256), batch_size=4))
    key = "DeviceStatsMonitor.on_train_batch_end/allocated_bytes.all.current"
    assert logged[key] >= 256 * 256 * 4
