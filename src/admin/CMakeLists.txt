bloomgate_module(admin PUBLIC bloomgate_gateway nlohmann_json::nlohmann_json)
target_compile_definitions(bloomgate_admin PUBLIC BLOOMGATE_VERSION="${PROJECT_VERSION}")

file(GLOB page_files CONFIGURE_DEPENDS page/*)
foreach(path IN LISTS page_files ITEMS ${PROJECT_SOURCE_DIR}/config/openapi.json)
  bloomgate_embed(bloomgate_admin ${path})
endforeach()
