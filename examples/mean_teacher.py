"""An averaged teacher labels the target, and fills a queue for a contrastive loss."""

import torch
import torch.nn.functional as F
from torch import nn

from msda_dist.extending import Method, MethodOptions, Needs, Outcome, Queue, Teacher
from msda_dist.losses import confident_consistency, interpolated_contrastive


class MeanTeacherOptions(MethodOptions):
    decay: float = 0.95
    queue_size: int = 256
    threshold: float = 0.9


class MeanTeacher(Method):
    """Self-training from a teacher, and contrast with the teacher's recent embeddings."""

    name = "mean_teacher"
    Options = MeanTeacherOptions
    needs = Needs(source=("weak", "strong"), target=("weak", "strong"))

    def __init__(self, options, task):
        super().__init__(options, task)
        self.projection = nn.Linear(self.backbone.width, 64)
        self.teacher = Teacher(self, "backbone", "classifier", "projection", decay=options.decay)
        self.queue = Queue(options.queue_size, z=torch.zeros(64), labels=torch.tensor(0))

    def loss(self, batch):
        source, target, teacher = batch.source, batch.target, self.teacher
        h_s, h_t = self.features("separate", source.views["strong"], target.views["strong"])
        with torch.no_grad():
            teacher_z = F.normalize(teacher.projection(teacher.backbone(*source.views["weak"])))
            teacher_logits = teacher.classifier(teacher.backbone(*target.views["weak"]))

        z, labels = F.normalize(self.projection(h_s)), source.labels
        contrastive, with_positive = interpolated_contrastive(
            z, labels, labels, source.shares, temperature=0.1, queued=self.queue.read()
        )
        self.queue.push(z=teacher_z, labels=labels)
        consistency, confident = confident_consistency(
            self.classify(h_t), teacher_logits, self.options.threshold
        )
        losses = {
            "classification": F.cross_entropy(self.classify(h_s), labels),
            "contrastive": 0.1 * contrastive,
            "consistency": consistency,
        }
        return Outcome(losses, {"share_with_positive": with_positive, "confident_share": confident})

    def after_step(self, batch):
        """No class wins by the length of its weights."""
        weight = self.classifier.weight
        weight.copy_(F.normalize(weight) * weight.norm(dim=1).mean())
