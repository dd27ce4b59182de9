% Reconstructs a bench problem file in GNU Octave, for every built-in operator.
%
%     octave-cli gradient_descent.m PROBLEM.mat ESTIMATE.mat
%
% It minimizes |A x - y|^2 / (2 |A|^2) + WEIGHT * TV(x) by accelerated gradient descent, where TV is a smoothed
% total variation over rows, columns and frames. All arrays are (H, W, C, T).

WEIGHT = 0.004;
SMOOTHING = 0.02;
STEPS = 100;

function [forward, adjoint] = make_operator(problem, frames, rows)
  % Returns A and its adjoint, from the clip's `frames` to the measurements y(:, :, :, rows).
  switch problem.operator
    case 'identity'
      forward = @(x) x;
      adjoint = @(y) y;
    case 'masked_sum'
      mask = problem.mask(:, :, :, frames);
      group = ceil((1:numel(frames)) / problem.span);
      summation = sparse(1:numel(frames), group, 1);
      y_size = [problem.shape(1:3), numel(rows)];
      forward = @(x) reshape(reshape(mask .* x, [], numel(frames)) * summation, y_size);
      adjoint = @(y) mask .* y(:, :, :, group);
    case 'separable'
      left = problem.left(:, :, :, frames);
      right = problem.right(:, :, :, frames);
      forward = @(x) multiply_frames(left, x, right);
      adjoint = @(y) multiply_frames(permute(left, [2 1 3 4]), y, permute(right, [2 1 3 4]));
    case 'block_mean'
      problem.operator = 'separable';
      problem.left = make_averaging_matrices(problem.shape(1), problem.factor, problem.shape(4));
      problem.right = make_averaging_matrices(problem.shape(2), problem.factor, problem.shape(4));
      [forward, adjoint] = make_operator(problem, frames, rows);
    otherwise
      error('Unsupported operator %s.', problem.operator);
  end
end

function y = multiply_frames(left, x, right)
  y = zeros(size(left, 1), size(right, 1), size(x, 3), size(x, 4));
  for t = 1:size(x, 4)
    for c = 1:size(x, 3)
      y(:, :, c, t) = left(:, :, 1, t) * x(:, :, c, t) * right(:, :, 1, t)';
    end
  end
end

function matrices = make_averaging_matrices(side, factor, frame_count)
  membership = full(sparse(ceil((1:side) / factor), 1:side, 1));
  matrices = repmat(membership ./ sum(membership, 2), [1 1 1 frame_count]);
end

function total = compute_tv_gradient(x, smoothing)
  total = zeros(size(x));
  for axis = [1 2 4]
    if size(x, axis) > 1
      slope = max(-1, min(1, diff(x, 1, axis) / smoothing));
      border = zeros(size(sum(x, axis)));
      total = total - diff(cat(axis, border, slope, border), 1, axis);
    end
  end
end

function x = solve(forward, adjoint, y, weight, smoothing, steps)
  x = adjoint(y);
  vector = x;
  for step = 1:20  % power iteration for |A|^2
    vector = adjoint(forward(vector / norm(vector(:))));
  end
  squared_norm = 1.05 * norm(vector(:));
  x = x / squared_norm;
  extrapolated = x;
  for step = 1:steps
    data_gradient = adjoint(forward(extrapolated) - y) / squared_norm;
    descent = data_gradient + weight * compute_tv_gradient(extrapolated, smoothing);
    previous = x;
    x = extrapolated - descent / (1 + 12 * weight / smoothing);
    extrapolated = x + (step - 1) / (step + 2) * (x - previous);
  end
end

paths = argv();
problem = load(paths{1});
y = problem.y;
frame_count = problem.shape(4);
span = 1;
if isfield(problem, 'span')
  span = problem.span;
end

tic;
estimate = zeros(problem.shape);
for first = 1:problem.segment_length:frame_count
  frames = first:min(first + problem.segment_length - 1, frame_count);
  rows = unique(ceil(frames / span));
  [forward, adjoint] = make_operator(problem, frames, rows);
  estimate(:, :, :, frames) = solve(forward, adjoint, y(:, :, :, rows), WEIGHT, SMOOTHING, STEPS);
end
seconds = toc;
save('-v7', paths{2}, 'estimate', 'seconds', 'y');
