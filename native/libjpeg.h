// libjpeg with its errors as exceptions. It reports them by longjmp, so no object with a destructor may live inside
// `attempt`.
#pragma once

#include <csetjmp>
#include <cstdio>

#include "image.h"

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace headrace {

template <class Info>
class JpegCodec {
 public:
  JpegCodec() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = on_message;
  }
  JpegCodec(const JpegCodec&) = delete;
  ~JpegCodec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&info)); }

  template <class Calls>
  void attempt(Calls&& calls) {
    if (setjmp(landing_)) throw BadData(std::string("the JPEG cannot be decoded: ") + message_);
    calls();
  }

  Info info{};
  bool may_lack_end_marker = false;

 protected:
  static JpegCodec& owner(j_common_ptr common) { return *static_cast<JpegCodec*>(common->client_data); }

  // Each scan of a progressive file costs a pass over the image. Encoders write about ten.
  static void limit_scans(j_common_ptr common) {
    constexpr int kMaxScans = 500;
    if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number <= kMaxScans) return;
    std::snprintf(owner(common).message_, JMSG_LENGTH_MAX, "it has more than %d scans", kMaxScans);
    std::longjmp(owner(common).landing_, 1);
  }

 private:
  [[noreturn]] static void fail(j_common_ptr common) {
    common->err->format_message(common, owner(common).message_);
    std::longjmp(owner(common).landing_, 1);
  }

  // After these warnings libjpeg goes on with invented pixels.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    if (level >= 0) return;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
        code == JWRN_ARITH_BAD_CODE || code == JWRN_BOGUS_PROGRESSION ||
        (code == JWRN_JPEG_EOF && !owner(common).may_lack_end_marker))
      fail(common);
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf landing_;
  char message_[JMSG_LENGTH_MAX] = {};
};

class ScanReader;

class JpegDecoder : public JpegCodec<jpeg_decompress_struct> {
 public:
  JpegDecoder() {
    attempt([&] { jpeg_create_decompress(&info); });
    info.progress = &progress_;
    progress_.progress_monitor = limit_scans;
  }

  static JpegDecoder& of(j_decompress_ptr info) {
    return static_cast<JpegDecoder&>(owner(reinterpret_cast<j_common_ptr>(info)));
  }

  // Before `read_header`: puts segments of this kind into `info.marker_list`.
  void keep(int marker) {
    attempt([&] { jpeg_save_markers(&info, marker, 0xFFFF); });
  }

  // The tables of an earlier file stay in force.
  Size read_header(Bytes file) {
    attempt([&] {
      jpeg_abort_decompress(&info);
      jpeg_mem_src(&info, file.data(), file.size());
      jpeg_read_header(&info, TRUE);
    });
    const Size size{info.image_height, info.image_width};
    require_within_limit(size);
    return size;
  }

  Bytes unread() const { return {info.src->next_input_byte, info.src->bytes_in_buffer}; }

  ScanReader* scan_reader = nullptr;

 private:
  jpeg_progress_mgr progress_{};
};

// In pixels. An MCU is the smallest group of blocks that has all components, and restart intervals count them.
inline Size mcu_size(const jpeg_decompress_struct& info) {
  if (info.num_components == 1) return {DCTSIZE, DCTSIZE};
  return {DCTSIZE * info.max_v_samp_factor, DCTSIZE * info.max_h_samp_factor};
}

inline Size mcu_counts(const jpeg_decompress_struct& info) {
  const auto [height, width] = mcu_size(info);
  return {(info.image_height + height - 1) / height, (info.image_width + width - 1) / width};
}

}  // namespace headrace
