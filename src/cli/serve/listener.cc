#include "cli/serve/listener.h"

#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <list>
#include <thread>

#include "base/check.h"
#include "cli/model.h"
#include "cli/serve/protocol.h"

namespace unbent::cli {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

/// For the headers of the next request.
constexpr double kIdleSeconds = 120;
/// For any progress of a body or a reply, and for the end of a body that is not wanted.
constexpr double kStallSeconds = 5;
/// The most that is read at once, and the most that headers may take.
constexpr size_t kPieceBytes = size_t{64} << 10;
/// All the buffer that an idle connection holds.
constexpr size_t kFirstPieceBytes = size_t{4} << 10;
/// Left for the files that models and metrics open.
constexpr size_t kSpareDescriptors = 32;

/// The usual soft limit of 1,024 is there for programs that use select().
size_t allow_most_connections() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  getrlimit(RLIMIT_NOFILE, &limit);
  rlim_t open = 0;
  for (int descriptor = 0; descriptor < 4096; ++descriptor) open += fcntl(descriptor, F_GETFD) >= 0 ? 1 : 0;
  return limit.rlim_cur - std::min(open + kSpareDescriptors, limit.rlim_cur - 1);
}

class Connection;

}  // namespace

/// Only `under_way` and `closing` are touched by other threads than the one that runs `events`.
struct Listener::Impl {
  std::function<Route(const Request&)> route;
  asio::io_context events{1};
  tcp::acceptor acceptor{events};
  asio::steady_timer pause{events};
  int port = 0;

  size_t most_connections = 0;
  size_t connections = 0;
  /// Those that are owed no reply, the oldest first.
  std::list<Connection*> idle;

  /// Has a thread for each body that is being answered.
  asio::io_context answers;
  asio::executor_work_guard<asio::io_context::executor_type> answers_stay{answers.get_executor()};
  int answer_threads = 0;
  int answering = 0;

  /// Requests from their headers to the last byte of their reply.
  std::atomic<int> under_way = 0;
  std::atomic<bool> closing = false;

  void accept();
};

namespace {

/// Lives while an operation or a thread has work for it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Listener::Impl& listener, tcp::socket socket)
      : listener_(listener), socket_(std::move(socket)), timer_(listener.events) {
    ++listener_.connections;
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
  }
  ~Connection() {
    close();
    end_request();
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  void read_headers() {
    set_idle(true);
    buffer_.shrink_to_fit();
    parser_.emplace();
    parser_->header_limit(kPieceBytes);
    parser_->body_limit(UINT64_MAX);
    cancel_after(kIdleSeconds);
    header_bytes_ = 0;
    on_headers({}, 0);
  }

  void close() {
    set_idle(false);
    if (!socket_.is_open()) return;
    --listener_.connections;
    error_code ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  using Step = void (Connection::*)(error_code, size_t);

  /// A completion handler. Having one type for all keeps the time to compile down.
  struct Continuation {
    std::shared_ptr<Connection> connection;
    Step step;

    void operator()(error_code error, size_t bytes) const {
      try {
        (*connection.*step)(error, bytes);
      } catch (const std::exception&) {
        connection->close();  // out of memory or threads, which need not end the other requests
      }
    }
  };

  Continuation then(Step step) { return {shared_from_this(), step}; }

  void cancel_after(double seconds) {
    using Clock = asio::steady_timer::clock_type;
    timer_.expires_after(std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds)));
    timer_.async_wait([weak = weak_from_this()](error_code error) {
      const std::shared_ptr<Connection> self = weak.lock();
      // A timer that is set again just as it expires still calls with no error.
      if (!self || error || !self->has_expired()) return;
      std::ignore = self->socket_.cancel(error);
    });
  }

  bool has_expired() const { return timer_.expiry() <= asio::steady_timer::clock_type::now(); }

  void set_idle(bool idle) {
    if (place_) listener_.idle.erase(*place_);
    place_ = idle ? std::optional(listener_.idle.insert(listener_.idle.end(), this)) : std::nullopt;
  }

  void end_request() {
    if (std::exchange(counted_, false) && --listener_.under_way == 0) listener_.under_way.notify_all();
  }

  /// Takes in newly read bytes; false if they are not HTTP.
  bool parse(size_t bytes) {
    buffer_.commit(bytes);
    error_code error;
    if (buffer_.size() > 0 && !parser_->is_done()) buffer_.consume(parser_->put(buffer_.data(), error));
    return !error || error == http::error::need_more;
  }

  void on_headers(error_code error, size_t bytes) {
    if (error || has_expired()) return;
    header_bytes_ += bytes;
    const bool is_valid = parse(bytes) && header_bytes_ <= kPieceBytes;
    if (is_valid && !parser_->is_header_done())
      return socket_.async_read_some(buffer_.prepare(kFirstPieceBytes), then(&Connection::on_headers));
    set_idle(false);
    is_valid ? route() : send(error_reply(400, "the request is not valid HTTP, or its headers are too long"));
  }

  void route() {
    counted_ = !listener_.closing;
    if (counted_) ++listener_.under_way;
    const auto& head = parser_->get();
    const auto header = [&head](const char* name) {
      const auto field = head.find(name);
      return field != head.end() ? std::optional(std::string(field->value())) : std::nullopt;
    };
    Listener::Route chosen =
        listener_.route({head.method_string(), head.target(), header, !parser_->is_done()});
    if (auto* reply = std::get_if<Reply>(&chosen)) return send(std::move(*reply));
    handler_ = std::move(std::get<1>(chosen));
    if (parser_->content_length().value_or(0) > handler_->most_bytes) return refuse(413);
    parser_->eager(true);
    if (!boost::beast::iequals(head[http::field::expect], "100-continue")) return read_body({}, 0);
    head_ = "HTTP/1.1 100 Continue\r\n\r\n";
    cancel_after(kStallSeconds);
    asio::async_write(socket_, asio::buffer(head_), then(&Connection::on_continued));
  }

  void on_continued(error_code error, size_t /*bytes*/) { read_body(error, 0); }

  void read_body(error_code error, size_t bytes) {
    const bool is_broken = error || !parse(bytes);
    const double left = handler_->deadline - now();
    if (parser_->get().body().size() > handler_->most_bytes) return refuse(413);
    if (left <= 0) return refuse(504);
    if (is_broken) return refuse(400);
    if (parser_->is_done()) return answer();
    cancel_after(std::min(left, kStallSeconds));
    const size_t wanted = std::min(parser_->content_length_remaining().value_or(kPieceBytes), kPieceBytes);
    socket_.async_read_some(buffer_.prepare(wanted), then(&Connection::read_body));
  }

  void refuse(int status) { send(std::exchange(handler_, nullptr)->refuse(status)); }

  /// Nothing is read meanwhile, so a client that has closed its sending half still gets the reply.
  void answer() {
    if (listener_.answering == listener_.answer_threads) {
      std::thread([&answers = listener_.answers] { answers.run(); }).detach();
      ++listener_.answer_threads;
    }
    asio::post(listener_.answers, [next = then(&Connection::on_answer)]() mutable {
      Connection& self = *next.connection;
      self.reply_ = self.handler_->answer(std::move(self.parser_->get().body()));
      asio::post(self.listener_.events, [next = std::move(next)] { next({}, 0); });
    });
    ++listener_.answering;
  }

  void on_answer(error_code /*error*/, size_t /*bytes*/) {
    --listener_.answering;
    handler_.reset();
    send(std::move(reply_));
  }

  void send(Reply reply) {
    const auto& request = parser_->get();
    keeps_alive_ = parser_->is_done() && parser_->keep_alive();
    head_ = fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n{}\r\n", reply.status,
        http::obsolete_reason(http::int_to_status(reply.status)), reply.content_type, reply.body.size(),
        keeps_alive_ ? "keep-alive" : "close", reply.more_headers);
    if (request.method() == http::verb::head) reply.body.clear();
    reply_ = std::move(reply);
    parser_.reset();
    sent_ = 0;
    write({}, 0);
  }

  void write(error_code error, size_t bytes) {
    if (error) return;
    sent_ += bytes;
    cancel_after(kStallSeconds);
    if (sent_ < head_.size() + reply_.body.size()) {
      const std::array<asio::const_buffer, 2> rest{
          asio::buffer(head_) + sent_, asio::buffer(reply_.body) + (sent_ - std::min(sent_, head_.size()))};
      return socket_.async_write_some(rest, then(&Connection::write));
    }
    std::string().swap(reply_.body);
    end_request();
    if (keeps_alive_) return read_headers();
    set_idle(true);
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    discard(error, 0);
  }

  /// Most clients look for a reply only when they have sent their body, and closing with bytes unread
  /// would reset the connection before that.
  void discard(error_code error, size_t /*bytes*/) {
    static std::array<char, kPieceBytes> ignored;
    if (!error && !has_expired()) socket_.async_read_some(asio::buffer(ignored), then(&Connection::discard));
  }

  Listener::Impl& listener_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  std::optional<std::list<Connection*>::iterator> place_;
  bool counted_ = false;
  size_t header_bytes_ = 0;

  boost::beast::flat_buffer buffer_{2 * kPieceBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  std::shared_ptr<BodyHandler> handler_;

  std::string head_;
  Reply reply_{};
  size_t sent_ = 0;
  bool keeps_alive_ = false;
};

}  // namespace

Reply error_reply(int status, std::string_view message) {
  return {status, fmt::format(R"({{"error":{}}})", in_quotes(message))};
}

void Listener::Impl::accept() {
  acceptor.async_accept([this](error_code error, tcp::socket socket) {
    if ((error || connections >= most_connections) && !idle.empty()) idle.front()->close();
    if (error) {
      pause.expires_after(std::chrono::milliseconds(10));
      return pause.async_wait([this](error_code) { accept(); });
    }
    accept();
    std::make_shared<Connection>(*this, std::move(socket))->read_headers();
  });
}

Listener::Listener(const std::string& host, int port, std::function<Route(const Request&)> route)
    : impl_(new Impl{std::move(route)}) {
  error_code error;
  const auto places =
      tcp::resolver(impl_->events).resolve(host, std::to_string(port), tcp::resolver::passive, error);
  for (const auto& place : places) {
    try {
      impl_->acceptor = tcp::acceptor(impl_->events, place.endpoint());
      break;
    } catch (const boost::system::system_error& failure) {
      error = failure.code();
      if (error == asio::error::address_in_use) break;
    }
  }
  if (!impl_->acceptor.is_open()) fail("cannot listen on {} port {}: {}", host, port, error.message());
  impl_->port = impl_->acceptor.local_endpoint().port();
  impl_->most_connections = allow_most_connections();
  impl_->accept();
  std::thread([impl = impl_] {
    while (!impl->events.stopped()) {
      try {
        impl->events.run();
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): unwinding has dropped its connection
      }
    }
  }).detach();
}

int Listener::port() const { return impl_->port; }

void Listener::await_replies() {
  impl_->closing = true;
  for (int count = impl_->under_way; count > 0; count = impl_->under_way) impl_->under_way.wait(count);
}

}  // namespace unbent::cli
