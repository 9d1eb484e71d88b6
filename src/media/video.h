// Frames from a video file, through ffprobe and ffmpeg. Faults are thrown in words that continue "The video
// ...".
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "media/prepared_image.h"
#include "media/source.h"

namespace quoll {

struct VideoFrame {
  std::shared_ptr<const Image> image;
  double seconds = 0;
};

struct VideoRules {
  double frames_per_second = 2;
  size_t max_pixels = 0;                                        // of a frame in the file
  std::function<ImageSize(ImageSize size, size_t frames)> fit;  // the size to read so many frames at
};

// Which of `total` frames the family reads, evenly spread from the first to the last.
std::vector<size_t> chosen_frames(size_t total, double file_rate, double wanted_rate);

// At least one frame.
std::vector<VideoFrame> read_video(const MediaSource& source, const VideoRules& rules,
                                   const CancellationCheck& check);

}  // namespace quoll
