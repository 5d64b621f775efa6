bloomgate_module(postgres PUBLIC bloomgate_base PRIVATE PkgConfig::pqxx Threads::Threads)
foreach(script format log triggers poll modes access)
  bloomgate_embed(bloomgate_postgres ${PROJECT_SOURCE_DIR}/sql/${script}.sql)
endforeach()
