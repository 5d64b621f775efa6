# Varnish, tuned by someone who knows the shop: one compressed entry for each product, whatever the query, the cookies
# and the headers. Only a login gets past it. The lifetime is the parameter default_ttl.
vcl 4.1;
backend origin { .host = "127.0.0.1"; .port = "@{origin_port}"; }
sub vcl_recv {
  if (req.http.Cookie ~ "(^|; )sessionid=") { return (pass); }
  unset req.http.Cookie;
  set req.http.Accept = "application/json";
  set req.url = regsub(req.url, "\?.*", "");
}
sub vcl_deliver { if (obj.hits > 0) { set resp.http.X-Cache = "HIT"; } }
