//! Everything in the public API has a comment, which reflection serves too.

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, FileDescriptorSet};

/// A path of field numbers and indexes in `descriptor.proto`, with the name of what it leads to.
type Item = (Vec<i32>, String);

fn child(parent: &Item, field: i32, index: usize, name: &str) -> Item {
    (
        [&parent.0[..], &[field, index as i32][..]].concat(),
        format!("{}.{name}", parent.1),
    )
}

fn list_enum(it: &EnumDescriptorProto, item: Item, items: &mut Vec<Item>) {
    items.extend(
        it.value
            .iter()
            .enumerate()
            .map(|(index, value)| child(&item, 2, index, value.name())),
    );
    items.push(item);
}

fn list_message(it: &DescriptorProto, item: Item, items: &mut Vec<Item>) {
    if it
        .options
        .as_ref()
        .is_some_and(|options| options.map_entry())
    {
        return;
    }
    items.extend(
        it.field
            .iter()
            .enumerate()
            .map(|(index, field)| child(&item, 2, index, field.name())),
    );
    for (index, nested) in it.nested_type.iter().enumerate() {
        list_message(nested, child(&item, 3, index, nested.name()), items);
    }
    for (index, nested) in it.enum_type.iter().enumerate() {
        list_enum(nested, child(&item, 4, index, nested.name()), items);
    }
    items.push(item);
}

fn uncommented(file: &FileDescriptorProto) -> Vec<String> {
    let root: Item = (Vec::new(), file.package().to_owned());
    let mut items = Vec::new();
    for (index, it) in file.message_type.iter().enumerate() {
        list_message(it, child(&root, 4, index, it.name()), &mut items);
    }
    for (index, it) in file.enum_type.iter().enumerate() {
        list_enum(it, child(&root, 5, index, it.name()), &mut items);
    }
    for (index, it) in file.service.iter().enumerate() {
        let service = child(&root, 6, index, it.name());
        items.extend(
            it.method
                .iter()
                .enumerate()
                .map(|(index, method)| child(&service, 2, index, method.name())),
        );
        items.push(service);
    }
    let places = file.source_code_info.iter().flat_map(|info| &info.location);
    let commented: Vec<_> = places
        .filter(|it| !it.leading_comments().trim().is_empty())
        .map(|it| &it.path)
        .collect();
    items
        .into_iter()
        .filter(|(path, _)| !commented.contains(&path))
        .map(|(_, name)| name)
        .collect()
}

fn public_files() -> Vec<FileDescriptorProto> {
    let mut files = FileDescriptorSet::decode(withy_proto::FILE_DESCRIPTOR_SET)
        .unwrap()
        .file;
    files.retain(|file| file.package() != "google.protobuf");
    assert!(!files.is_empty());
    files
}

#[test]
fn every_public_item_has_a_comment() {
    assert_eq!(
        public_files()
            .iter()
            .flat_map(uncommented)
            .collect::<Vec<_>>(),
        Vec::<String>::new()
    );
}

#[test]
fn a_missing_comment_is_noticed() {
    let strip = |file: FileDescriptorProto| {
        uncommented(&FileDescriptorProto {
            source_code_info: None,
            ..file
        })
    };
    let names: Vec<_> = public_files().into_iter().flat_map(strip).collect();
    for name in [
        "Kv",
        "Kv.Put",
        "PutRequest",
        "PutRequest.key",
        "Table.Partitioning.HASH",
    ] {
        assert!(names.contains(&format!("withy.v1.{name}")), "{name}");
    }
}

#[test]
fn public_files_are_one_package_that_go_and_java_can_use() {
    for file in public_files() {
        assert_eq!(file.package(), "withy.v1");
        let options = file.options.as_ref().unwrap();
        assert!(
            options.go_package.is_some() && options.java_package.is_some(),
            "{}",
            file.name()
        );
    }
}
