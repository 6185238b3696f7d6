# All that each paper states of its own runs. What it leaves open stays as the recipe has it.
#   methods:    the options of its method
#   benchmarks: the network and the batch of every method, and further options of its own
cmss:
  seeds: 5
  methods:
    cmss:
      method.adversarial_weight: 1
      method.domain_weight: 1
      method.score_bound: null
      method.manager_trainable_blocks: null
      # These three are its Algorithm 1.
      method.updates: in_turn
      method.manager_reversal: lambda
      method.discriminator_loss: unweighted
  benchmarks:
    digit-five:
      model.backbone: digits_cnn
      data.source_batch: 16
      data.target_batch: 16
    domainnet:
      model.backbone: resnet101.tv_in1k
      data.source_batch: 128
      data.target_batch: 128
      method.manager: &resnet18 microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e
    office-caltech10:
      model.backbone: resnet101.tv_in1k
    pacs:
      model.backbone: *resnet18
      data.source_batch: 32
      data.target_batch: 32
      method.manager: *resnet18
cmsda:
  seeds: 3
  methods:
    cmsda:
      method.alpha: 0.4
      method.temperature: 0.1
      method.threshold: 0.95
      method.mix: mixup
      method.dominant: either
      method.classify_on: features
      method.contrastive_groups: null
  benchmarks: {}
