# The defaults and the built-in recipes of the first release, whose studies and plans did not record
# them. Never edit this file.
values:
  config:
    method.name: cmsda
    data.target: null
    data.sources: null
    data.protocol: null
    data.sampling: pooled
    data.image_size: 224
    data.fit: squash
    data.source_batch: 64
    data.target_batch: 64
    data.validation: 0.05
    data.lanes: 1
    data.shuffle_window: 4
    augment.flip: true
    augment.shift: 0.0625
    augment.operations: [identity, autocontrast, equalize, invert, solarize, posterize, brightness,
      color, contrast, sharpness, rotate, shear_x, shear_y, translate_x, translate_y]
    augment.rounds: 2
    augment.cutout: 0.3
    model.backbone: microsoft/resnet-18
    model.pretrained: null
    model.norm: local
    model.trainable_blocks: null
    model.frozen: null
    optim.name: sgd
    optim.lr: 0.005
    optim.rates.backbone: 1
    optim.rates.heads: 1
    optim.rates.discriminator: 1
    optim.rates.manager: 0.1
    optim.layer_decay: null
    optim.momentum: 0.9
    optim.nesterov: true
    optim.weight_decay: 0.0005
    optim.warmup: 0.05
    optim.schedule: cosine
    optim.clip: null
    train.steps: null
    train.epochs: 10
    train.seed: 0
    engine.precision: auto
  study: {search.algorithm: random, search.trials: 16, search.asha: false, search.reduction: 2,
    search.seed: 0, select: infomax}
  cmsda: {method.alpha: 0.4, method.temperature: 0.1, method.threshold: 0.95, method.contrastive_weight: 0.1,
    method.consistency_weight: 1, method.projection_size: 128, method.contrastive_groups: null,
    method.mix: mixup, method.classify_on: features, method.passes: separate}
  cmsda_plus: {method.fourier: 1, method.neighbours: 5, method.own_share: 0.3, method.threshold: adaptive,
    method.delay: 0.2, method.consistency_weight: 1}
  cmss: {method.views: weak, method.passes: separate, method.adversarial_weight: 1, method.domain_weight: 1,
    method.discriminator_width: 1024, method.discriminator_loss: weighted, method.manager: null,
    method.manager_pretrained: null, method.manager_image_size: null, method.manager_trainable_blocks: null,
    method.score_bound: 1}
  dael: {method.threshold: 0.95, method.consistency_weight: 0.5}
  dann: {method.views: weak, method.passes: separate, method.adversarial_weight: 1, method.domain_weight: 1,
    method.discriminator_width: 1024}
  darn: {method.views: weak, method.passes: separate, method.domain_weight: 0.01, method.discriminator_width: 1024,
    method.sharpness: 1}
  dctn: {method.views: weak, method.warm_start: 0.5, method.rounds: 3, method.threshold: 0.9,
    method.confusion_weight: 1, method.discriminator_width: 1024}
  iwan: {method.views: weak, method.passes: separate, method.adversarial_weight: 1, method.domain_weight: 1,
    method.discriminator_width: 1024, method.entropy_weight: 0}
  ltc_msda: {method.views: weak, method.passes: separate, method.sigma: 0.15, method.decay: 0.7,
    method.entropy_limit: 0.5, method.global_weight: 20, method.local_weight: 0.01}
  m3sda: {method.views: weak, method.passes: separate, method.moment_weight: 0.05}
  m3sda_beta: {method.views: weak, method.passes: separate, method.moment_weight: 0.05, method.backbone_updates: 4,
    method.discrepancy_weight: 1}
  mcd: {method.views: weak, method.backbone_updates: 4, method.discrepancy_weight: 1}
  mdan: {method.views: weak, method.passes: separate, method.domain_weight: 0.01, method.discriminator_width: 1024,
    method.form: soft, method.sharpness: 10}
  mdmn: {method.views: weak, method.passes: separate, method.domain_weight: 0.01, method.discriminator_width: 1024,
    method.penalty_weight: 10}
  mfsan: {method.views: weak, method.passes: separate, method.alignment_weight: 1, method.neck_width: 256}
  mme: {method.views: weak, method.passes: separate, method.entropy_weight: 0.1, method.temperature: 0.05}
  oracle: {method.views: weak}
  simpal: {method.views: weak, method.warm_start: 0.5, method.rounds: 3}
  source_only: {method.views: weak}
  wbn: {method.views: weak, method.latent_domains: 3, method.entropy_weight: 0.1, method.assignment_weight: 0.1}
recipes:
  demo:
    data: {root: 'builtin:demo', target: fabric, image_size: '16', source_batch: '48', target_batch: '48'}
    augment: {flip: 'false', rounds: '1', cutout: '0.2'}
    method: {name: cmsda}
    model: {backbone: small_cnn}
    optim: {lr: '0.03'}
    train: {steps: '400'}
    run: {log_every: '20'}
    per_method:
      cmsda:
        method: {threshold: '0.9'}
      dann:
        method: {discriminator_width: '128'}
      cmss:
        method: {discriminator_width: '128'}
      iwan:
        method: {discriminator_width: '128'}
      mdan:
        method: {discriminator_width: '128'}
      darn:
        method: {discriminator_width: '128'}
      mdmn:
        method: {discriminator_width: '128'}
      dctn:
        method: {discriminator_width: '128'}
  digit-five:
    data: {root: null, protocol: split, image_size: '32', fit: squash, source_batch: '256',
      target_batch: '64', validation: '0'}
    augment: {flip: 'false'}
    model: {backbone: digits_cnn, norm: sync}
    optim: {name: sgd, lr: '0.05', momentum: '0.9', weight_decay: '0.0005', schedule: cosine,
      warmup: '0.05'}
    train: {epochs: '30'}
    per_method:
      cmss:
        data: {source_batch: '16', target_batch: '16'}
        optim: {lr: '0.003'}
        method: {manager: digits_cnn, adversarial_weight: '1', score_bound: '1'}
      cmsda:
        method: {alpha: '0.4', temperature: '0.1', threshold: '0.95', contrastive_weight: '0.1',
          consistency_weight: '1'}
  digits-small:
    data: {root: null, image_size: '32', fit: squash, source_batch: '64', target_batch: '64'}
    augment: {flip: 'false'}
    model: {backbone: small_cnn}
    optim: {lr: '0.05'}
    train: {steps: '800'}
    run: {log_every: '20'}
    per_method:
      cmsda:
        method: {threshold: '0.9'}
      dann:
        method: {views: strong, discriminator_width: '256'}
      cmss:
        method: {views: strong, discriminator_width: '256'}
      iwan:
        method: {views: strong, discriminator_width: '256'}
      mdan:
        method: {views: strong, discriminator_width: '256'}
      darn:
        method: {views: strong, discriminator_width: '256'}
      mdmn:
        method: {views: strong, discriminator_width: '256'}
      dctn:
        method: {views: strong, discriminator_width: '256'}
      mcd:
        method: {views: strong}
      mme:
        method: {views: strong}
      wbn:
        method: {views: strong}
      simpal:
        method: {views: strong}
      m3sda:
        method: {views: strong}
      m3sda_beta:
        method: {views: strong}
      mfsan:
        method: {views: strong}
      ltc_msda:
        method: {views: strong}
  domainnet:
    data: {root: null, protocol: split, image_size: '224', fit: squash, source_batch: '120',
      target_batch: '24', validation: '0'}
    model: {backbone: resnet101.tv_in1k, norm: sync}
    optim: {name: sgd, lr: '0.008', momentum: '0.9', weight_decay: '0.0005', schedule: cosine,
      warmup: '0.05'}
    train: {epochs: '40'}
    per_method:
      cmss:
        data: {source_batch: '128', target_batch: '128'}
        optim: {lr: '0.008'}
        method: {manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, adversarial_weight: '1',
          score_bound: '1'}
      cmsda:
        method: {alpha: '0.4', temperature: '0.1', threshold: '0.95', contrastive_weight: '0.1',
          consistency_weight: '1'}
  minidomainnet:
    data: {root: null, protocol: split, image_size: '96', fit: squash, source_batch: '192',
      target_batch: '64', validation: '0'}
    model: {backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, norm: sync}
    optim: {name: sgd, lr: '0.005', momentum: '0.9', weight_decay: '0.0005', schedule: cosine,
      warmup: '0.05'}
    train: {epochs: '60'}
    per_method:
      cmss:
        data: {source_batch: '192', target_batch: '192'}
        optim: {lr: '0.005'}
        method: {manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, adversarial_weight: '1',
          score_bound: '1'}
      cmsda:
        method: {alpha: '0.4', temperature: '0.1', threshold: '0.95', contrastive_weight: '0.1',
          consistency_weight: '1'}
  office-caltech10:
    data: {root: null, protocol: whole, image_size: '224', fit: squash, source_batch: '32',
      target_batch: '32', validation: '0'}
    model: {backbone: resnet101.tv_in1k, norm: sync}
    optim:
      name: sgd
      lr: '0.001'
      momentum: '0.9'
      weight_decay: '0.0005'
      schedule: cosine
      warmup: '0.05'
      rates: {heads: '10', discriminator: '10'}
    train: {epochs: '30'}
    per_method:
      cmss:
        data: {source_batch: '32', target_batch: '32'}
        optim: {lr: '0.001'}
        method: {manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, adversarial_weight: '1',
          score_bound: '1'}
      cmsda:
        method: {alpha: '0.4', temperature: '0.1', threshold: '0.95', contrastive_weight: '0.1',
          consistency_weight: '1'}
  office-home:
    data: {root: null, protocol: whole, image_size: '224', fit: squash, source_batch: '96',
      target_batch: '32', validation: '0'}
    model: {backbone: resnet50.tv_in1k, norm: sync}
    optim:
      name: sgd
      lr: '0.002'
      momentum: '0.9'
      weight_decay: '0.0005'
      schedule: cosine
      warmup: '0.05'
      rates: {heads: '10', discriminator: '10'}
    train: {epochs: '30'}
    per_method:
      cmss:
        data: {source_batch: '64', target_batch: '64'}
        optim: {lr: '0.001'}
        method: {manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, adversarial_weight: '1',
          score_bound: '1'}
      cmsda:
        method: {alpha: '0.4', temperature: '0.1', threshold: '0.95', contrastive_weight: '0.1',
          consistency_weight: '1'}
  pacs:
    data: {root: null, protocol: whole, image_size: '224', fit: squash, source_batch: '64',
      target_batch: '32', validation: '0'}
    model: {backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, norm: sync}
    optim:
      name: sgd
      lr: '0.002'
      momentum: '0.9'
      weight_decay: '0.0005'
      schedule: cosine
      warmup: '0.05'
      rates: {heads: '10', discriminator: '10'}
    train: {epochs: '30'}
    per_method:
      cmss:
        data: {source_batch: '32', target_batch: '32'}
        optim: {lr: '0.001'}
        method: {manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, adversarial_weight: '1',
          score_bound: '1'}
      cmsda:
        method: {alpha: '0.4', temperature: '0.1', threshold: '0.95', contrastive_weight: '0.1',
          consistency_weight: '1'}
  pacs-dinov2:
    data: {root: null, image_size: '224', fit: squash, source_batch: '128', target_batch: '128'}
    method: {name: cmsda_plus}
    model: {backbone: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056, frozen: 'true'}
    optim: {name: adamw, lr: '0.001', weight_decay: '0.05'}
    train: {steps: '600'}
    per_method:
      cmss:
        method: {adversarial_weight: '0.03'}
  pacs-small:
    data: {root: null, image_size: '96', fit: squash, source_batch: '48', target_batch: '32'}
    model: {backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e, trainable_blocks: '6'}
    optim:
      name: adamw
      lr: '0.0002'
      weight_decay: '0.05'
      rates: {heads: '10', discriminator: '10'}
    train: {steps: '300'}
    per_method:
      dann:
        method: {views: strong, adversarial_weight: '0.3', domain_weight: '0.5', discriminator_width: '256'}
      iwan:
        method: {views: strong, adversarial_weight: '0.3', domain_weight: '0.5', discriminator_width: '256'}
      mdan:
        method: {discriminator_width: '256'}
      darn:
        method: {discriminator_width: '256'}
      mdmn:
        method: {discriminator_width: '256'}
      dctn:
        method: {discriminator_width: '256'}
      cmss:
        method: {views: strong, adversarial_weight: '0.3', domain_weight: '0.5', discriminator_width: '256',
          manager_image_size: '48', manager_trainable_blocks: '0'}
        optim:
          rates: {manager: '3'}
      cmsda:
        method: {threshold: '0.8'}
        model: {trainable_blocks: '8'}
        optim:
          name: sgd
          lr: '0.0025'
          weight_decay: '0.0005'
          rates: {heads: '4'}
      cmsda_plus:
        model: {trainable_blocks: '8'}
        optim:
          name: sgd
          lr: '0.0025'
          weight_decay: '0.0005'
          rates: {heads: '4'}
