// A classifier of frames: affine layers with tanh between them, then softmax.
#pragma once

#include <cucache/matrix.h>

#include <cmath>
#include <vector>

namespace example {

template <class Real>
class Network {
 public:
  using Matrix = cucache::CuMatrix<Real>;
  using Vector = cucache::CuVector<Real>;
  using Frames = cucache::CuMatrixBase<Real>;  // A row for each frame.

  struct Layer {
    Matrix weights, weights_gradient;  // A row for each output.
    Vector bias, bias_gradient;
  };

  // `dims` runs from the input to the classes.
  Network(cucache::VirtualManager& manager, const std::vector<int>& dims,
          int max_frames)
      : place_(manager.allocator(), manager.stream()) {
    for (std::size_t i = 1; i < dims.size(); ++i) {
      Matrix weights(place_, dims[i], dims[i - 1], cucache::kUndefined);
      weights.SetRandn();
      weights.Scale(1 / std::sqrt(static_cast<Real>(dims[i - 1])));
      const Vector bias(place_, dims[i]);
      layers_.push_back({weights, weights, bias, bias});

      // A derivative is needed only until the one below has been made from it.
      cucache::Dependencies below;
      if (i > 1) below.Add(derivatives_.back());
      derivatives_.emplace_back(manager, max_frames, dims[i], below);
    }
  }

  std::vector<Layer>& layers() { return layers_; }

  // Returns the cross-entropy per frame, and sets every gradient.
  Real Backprop(const Frames& input, const Frames& targets) {
    using cucache::kNoTrans;
    using cucache::kTrans;
    const int frames = input.NumRows();
    const std::vector<Matrix> outputs = Forward(input);

    auto top = derivatives_.back().RowRange(0, frames);
    top.Exp(outputs.back());
    top.AddMat(-1, targets);
    top.Scale(Real{1} / frames);
    for (std::size_t i = layers_.size(); i-- > 0;) {
      Layer& layer = layers_[i];
      const Frames& in = i == 0 ? input : outputs[i - 1];
      const auto above = derivatives_[i].RowRange(0, frames);
      layer.weights_gradient.AddMatMat(1, above, kTrans, in, kNoTrans, 0);
      layer.bias_gradient.AddRowSumMat(1, above, 0);
      if (i == 0) break;
      auto below = derivatives_[i - 1].RowRange(0, frames);
      below.AddMatMat(1, above, kNoTrans, layer.weights, kNoTrans, 0);
      below.DiffTanh(in, below);
    }
    return -TraceMatMat(outputs.back(), targets, kTrans) / frames;
  }

  void Update(Real learning_rate) {
    for (Layer& layer : layers_) {
      layer.weights.AddMat(-learning_rate, layer.weights_gradient);
      layer.bias.AddVec(-learning_rate, layer.bias_gradient);
    }
  }

 private:
  // Each layer's output, made afresh at this minibatch's length. The last holds
  // log-probabilities.
  std::vector<Matrix> Forward(const Frames& input) const {
    std::vector<Matrix> outputs;
    for (const Layer& layer : layers_) {
      const Frames& in = outputs.empty() ? input : outputs.back();
      Matrix out(place_, in.NumRows(), layer.bias.Dim(), cucache::kUndefined);
      out.CopyRowsFromVec(layer.bias);
      out.AddMatMat(1, in, cucache::kNoTrans, layer.weights, cucache::kTrans,
                    1);
      if (&layer == &layers_.back()) {
        out.ApplyLogSoftMaxPerRow();
      } else {
        out.Tanh(out);
      }
      outputs.push_back(std::move(out));
    }
    return outputs;
  }

  cucache::Placement place_;
  std::vector<Layer> layers_;
  // Of the loss, at each layer's affine output.
  std::vector<cucache::CuVirtualMatrix<Real>> derivatives_;
};

}  // namespace example
