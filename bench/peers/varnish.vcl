# Varnish's cache, which keeps 404s for 5 s.
vcl 4.1;
backend origin { .host = "127.0.0.1"; .port = "@{origin_port}"; }
sub vcl_recv { if (req.url !~ "^/products/") { return (pass); } }
sub vcl_backend_response { if (beresp.status == 404) { set beresp.ttl = 5s; } }
