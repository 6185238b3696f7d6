"""The feature pass of `domainnet-siglip`, from random weights. A miss of its aim is no failure."""

import json
import sys
import time

import torch
import torch.nn.functional as F

from benchmarks.gpu_check.jobs import needs, output_of
from benchmarks.gpu_check.outcomes import require
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.inference import predicting
from msda_dist.engine.world import init_distributed
from msda_dist.job.building import build_inference
from msda_dist.job.preparation import prepare

AIM, DOMAINNET = 5_000, 586_575
_TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def feature_pass(host):
    needs("transformers")
    (model := host.scratch / "siglip").mkdir()
    config = {"model_type": "siglip", "vision_config": _TINY if host.rehearsing else {}}
    (model / "config.json").write_text(json.dumps(config))
    words = ["domainnet-siglip", *host.words(32_768), f"model.backbone={model}"]
    cache = {"XDG_CACHE_HOME": str(host.scratch / "cache")}
    found = json.loads(output_of(host, "features", __name__, words, env=cache))
    require(found["least_cosine_to_fp32"] > 0.999, "The cached features are not those of fp32.")
    speed = found["images_per_second"]
    met = None if host.rehearsing else speed >= AIM
    return found | {"aim": AIM, "met": met, "minutes_for_domainnet": DOMAINNET / speed / 60}


def measure(words):
    config = config_from_words(words)
    with init_distributed(config.engine) as world:
        prepared, began = prepare(config, world), time.perf_counter()
        inputs = build_inference(prepared, world).inputs
        seconds, backbone = time.perf_counter() - began, prepared.method.backbone
        samples = list(prepared.splits.target.between(0, 16))
        images = inputs.reader.read(samples)[0].to(world.device).permute(0, 3, 1, 2) / 255
        with predicting(backbone, world, full_precision=True):
            exact = backbone.inputs_from(images).cpu()
    count = sum(domain.count for domain in prepared.store.manifest.domains.values())
    cosine = torch.min(F.cosine_similarity(exact, inputs.read(samples)[0]))
    return {"images_per_second": count / seconds, "least_cosine_to_fp32": float(cosine)}


CHECKS = {"features": {"siglip": feature_pass}}

if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:])))
