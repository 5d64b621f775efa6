bloomgate_module(net PUBLIC bloomgate_base PRIVATE Boost::url OpenSSL::SSL PkgConfig::uring)
if(BLOOMGATE_SANITIZE MATCHES "thread")
  # TSan cannot model these fences, and the locks around posted tasks make them unnecessary.
  target_compile_definitions(bloomgate_net PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
endif()
