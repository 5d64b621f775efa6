#include "http/http2/callbacks.hpp"

namespace bloomgate::http {
namespace {

constexpr std::size_t kFrameHeadBytes = 9;
constexpr std::size_t kMaxSentHeadBytes = 1 << 20;  // above anything that an origin may send

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

Http2Connection& connection_of(void* user) {
  return *static_cast<Http2Connection*>(user);
}

template <class Object>
auto make(int (*create)(Object**), void (*destroy)(Object*)) {
  Object* object = nullptr;
  if (create(&object) != 0) throw std::bad_alloc();
  return std::unique_ptr<Object, void (*)(Object*)>(object, destroy);
}

}  // namespace

void Http2Connection::Callbacks::install(nghttp2_session_callbacks* callbacks) {
  nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, [](nghttp2_session*, const nghttp2_frame* frame,
                                                                        void* user) {
    return frame->headers.cat == NGHTTP2_HCAT_REQUEST ? connection_of(user).on_begin_request(frame->hd.stream_id) : 0;
  });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, const std::uint8_t* name, std::size_t name_size,
                    const std::uint8_t* value, std::size_t value_size, std::uint8_t, void* user) {
        return connection_of(user).on_field(*frame, text_of(name, name_size), text_of(value, value_size));
      });
  // Some versions would drop the field and serve the rest.
  nghttp2_session_callbacks_set_on_invalid_header_callback(
      callbacks,
      [](nghttp2_session*, const nghttp2_frame*, const std::uint8_t*, std::size_t, const std::uint8_t*, std::size_t,
         std::uint8_t, void*) -> int { return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; });
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks,
                                                       [](nghttp2_session*, const nghttp2_frame* frame, void* user) {
                                                         connection_of(user).on_frame(*frame);
                                                         return 0;
                                                       });
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks, [](nghttp2_session* session, std::uint8_t, std::int32_t id, const std::uint8_t* data, std::size_t size,
                    void* user) {
        nghttp2_session_consume_connection(session, size);
        if (Http2Stream* const stream = connection_of(user).find(id)) stream->note_body(text_of(data, size));
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(
      callbacks, [](nghttp2_session*, std::int32_t id, std::uint32_t error_code, void* user) {
        connection_of(user).on_stream_closed(id, error_code);
        return 0;
      });
  nghttp2_session_callbacks_set_send_data_callback(
      callbacks, [](nghttp2_session*, nghttp2_frame*, const std::uint8_t* head, std::size_t size,
                    nghttp2_data_source* source, void* user) {
        return connection_of(user).on_send_data(*static_cast<Http2Stream*>(source->ptr), text_of(head, kFrameHeadBytes),
                                                size);
      });
}

nghttp2_session* Http2Connection::Callbacks::make_session(Http2Connection& connection) {
  const auto callbacks = make(nghttp2_session_callbacks_new, nghttp2_session_callbacks_del);
  install(callbacks.get());
  const auto options = make(nghttp2_option_new, nghttp2_option_del);
  nghttp2_option_set_no_auto_window_update(options.get(), 1);
  nghttp2_option_set_no_closed_streams(options.get(), 1);
  nghttp2_option_set_max_send_header_block_length(options.get(), kMaxSentHeadBytes);
  // Clients do send a value with a space at its end. It is trimmed, as on HTTP/1.1.
  nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options.get(), 1);
  nghttp2_mem memory = connection.spares_.blocks.functions();
  nghttp2_session* session = nullptr;
  if (nghttp2_session_server_new3(&session, callbacks.get(), &connection, options.get(), &memory) != 0)
    throw std::bad_alloc();
  return session;
}

}  // namespace bloomgate::http
