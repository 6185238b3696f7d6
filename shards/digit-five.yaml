format_version: 1
name: digit-five
title: Digit-Five
spellings: [digit5, digits-five, digits5]
credit: >-
  Peng et al., Moment Matching for Multi-Source Domain Adaptation, ICCV 2019, from MNIST, MNIST-M,
  SVHN, Synthetic Digits and USPS
licence: For non-commercial research and education only.
page: https://github.com/VisionLearningGroup/VisionLearningGroup.github.io/tree/master/M3SDA/code_MSDA_digit
address: http://ufldl.stanford.edu/housenumbers/
by_hand: Only SVHN has a direct address. Put the other MATLAB files, or their zip,
protocol: split
size: 32
classes: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
# A file with more images than its count gives a seeded subset.
domains:
  mnist:
    counts: {train: 25000, test: 9000}
    matlab:
      train: {file: mnist_data.mat, images: [train_32], labels: [label_train]}
      test: {file: mnist_data.mat, images: [test_32], labels: [label_test]}
  mnist_m:
    counts: {train: 25000, test: 9000}
    matlab:
      train: {file: mnistm_with_label.mat, images: [train], labels: [label_train]}
      test: {file: mnistm_with_label.mat, images: [test], labels: [label_test]}
  svhn:
    counts: {train: 25000, test: 9000}
    downloads: {svhn_train_32x32.mat: train_32x32.mat, svhn_test_32x32.mat: test_32x32.mat}
    matlab:
      train: {file: svhn_train_32x32.mat, images: [X], labels: [y]}
      test: {file: svhn_test_32x32.mat, images: [X], labels: [y]}
  syn:
    counts: {train: 25000, test: 9000}
    matlab:
      train: {file: syn_number.mat, images: [train_data], labels: [train_label]}
      test: {file: syn_number.mat, images: [test_data], labels: [test_label]}
  usps:
    # Too small for a subset, so it keeps its file's own split.
    counts: {all: 9298}
    matlab:
      train: {file: usps_28x28.mat, images: [dataset, 0, 0], labels: [dataset, 0, 1]}
      test: {file: usps_28x28.mat, images: [dataset, 1, 0], labels: [dataset, 1, 1]}
